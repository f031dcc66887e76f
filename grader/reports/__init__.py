"""HTML, terminal, JUnit and GitHub Actions reports, rendered from results."""
