"""What all the tests' targets share."""

WARNINGS = ["-Wall", "-Wextra", "-Werror"]

# For code that includes the runtime's private headers.
RUNTIME_COPTS = WARNINGS + ["-std=c++20"]

# What a manual test needs to download a model.
HUB_SETTINGS = [
    "HF_HOME",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
    "HOME",
    "SSL_CERT_FILE",
]
