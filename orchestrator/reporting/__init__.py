"""Results for people and for other tools: exports, the report and the regression gate."""
