"""What all the tests' targets share."""

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
