"""What the labs stand on: the running stack, exercise checks, displays and scoring.

Nothing is imported here, so that each part costs only its own start-up time.
"""
