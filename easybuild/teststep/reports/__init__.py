"""The reports that are made from a journal: report.json, JUnit XML, HTML and the closing summary."""
