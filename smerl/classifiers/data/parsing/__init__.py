"""Parsing delimited text, workbooks and Parquet into the cells of a table."""
