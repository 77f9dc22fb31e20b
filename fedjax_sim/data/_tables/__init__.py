"""From table files to a dataset, in four steps that `_options` steers.

1. Reading a file as cells: `_formats`, with `_text_file`, `_workbook`, `_parquet` and `_cells`.
2. Typing its columns: `_values` and `_dates`. `_merging` stacks the files.
3. Cutting its rows: `_rows` puts them in order, and `_sides` chooses the test rows, with `_groups`.
4. Fitting to the rows that train: `_fitting`, with `_selection`, `_series` and `_encoding`. A hold-out repeats this.
"""
