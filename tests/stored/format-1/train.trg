e g e a a b f
c
f a
a g b a b f g
d
a b b e c b d
e
g b c f f g b e g a e f c b e d b d c
g g e c e b e
f c a
a f
c c c
f a c f f a e e b b d e e g a g d f e
d
e d
g e a
d
f a
b g e
f
g
g c a
f
g
d a a e g b g a f c a b d f g a d e c
