"""The HTML report and the HTML comparison."""
