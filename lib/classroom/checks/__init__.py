"""The checks behind the labs' exercises.

They try an answer's behaviour, as users of their own and with the stand-in, so that neither what a student
did earlier nor a weak model can fail a right answer.
"""
