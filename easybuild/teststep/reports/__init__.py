"""What a journal is turned into: report.json, JUnit XML, HTML and the closing summary."""
