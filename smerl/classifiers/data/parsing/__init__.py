"""From delimited text, workbooks and Parquet to the cells of a table."""
