"""A run for other programs to show: JUnit XML, Markdown and a badge."""
