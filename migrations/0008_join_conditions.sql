-- The position in `expression` of the rest of a lookup's ON clause.
ALTER TABLE model_table ADD condition_expression smallint;
