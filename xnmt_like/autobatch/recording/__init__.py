"""Turns the calls of code written for one example into a log, without computing anything."""
