c c
c
a b b e c g a
d
g
b d
c
