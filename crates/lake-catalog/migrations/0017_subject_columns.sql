-- JSON: the columns that a forget searches if it names none.
ALTER TABLE environments ADD COLUMN subject_columns TEXT NOT NULL DEFAULT '[]';
