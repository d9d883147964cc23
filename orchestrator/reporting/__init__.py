"""Results for people and for other tools: exports, and the HTML report."""
