"""One module per learning management system (LMS), and the roster and export code they share."""
