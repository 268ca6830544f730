"""What all the tests' targets share."""

WARNINGS = ["-Wall", "-Wextra", "-Werror"]

# For code that includes the runtime's private headers.
RUNTIME_COPTS = WARNINGS + ["-std=c++20"]
