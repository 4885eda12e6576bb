CREATE TABLE t(id INTEGER PRIMARY KEY, name TEXT, body BLOB);
INSERT INTO t SELECT value, printf('%x', value * 7919 % 5003), zeroblob(value % 700) FROM generate_series(1, 20000);
CREATE INDEX by_name ON t(name);
UPDATE t SET body = hex(body) || name WHERE id % 3 = 0;
DELETE FROM t WHERE id % 5 = 0;
VACUUM;
SELECT count(*), sum(length(ids)) FROM (SELECT json_group_array(id) AS ids FROM t GROUP BY name);
SELECT length(group_concat(body)) FROM t;
PRAGMA integrity_check;
