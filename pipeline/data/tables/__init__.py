"""Readers for users' tables of images, questions and answers.

`discovery` assigns files to splits. `readers` turns a file of any supported format into rows,
`entries` turns a row into questions, and `table` collects the questions of a file. What only a
whole column can decide is in `option_answers` and `label_columns`.
"""
