"""What the labs stand on: the running stack, exercise checks, displays, and the instructor's tools."""

from lib.classroom.stop_button import StopButton

# Here, because this runs before a lab's first cell spends seconds on importing the SDKs.
StopButton.install()
