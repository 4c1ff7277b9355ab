-- The warehouse transaction that requested the job. The job starts when that has committed.
ALTER TABLE job ADD after_xid bigint;
