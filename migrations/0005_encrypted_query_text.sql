-- Members of pg_read_all_data can read this table, and must not learn the literals of other roles' queries. So
-- statement, reason, hint and fix are encrypted with a key that is kept beside the cube files. The plain column
-- statement has the text without its literals, and reason repeats miss. The gateway encrypts the rows that have NULL.
ALTER TABLE query ADD encrypted_text bytea;
CREATE INDEX ON query (id) WHERE encrypted_text IS NULL;
