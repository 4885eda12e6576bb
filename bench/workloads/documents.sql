-- An in-memory document store: JSON and full-text search.
CREATE TABLE document(id INTEGER PRIMARY KEY, body TEXT);
INSERT INTO document
SELECT outer_row.value,
       json_object('title', printf('w%x w%x', outer_row.value % 977, outer_row.value % 131),
                   'words', (SELECT json_group_array(printf('w%x', (outer_row.value * value * 7919) % 20011))
                             FROM generate_series(1, 5 + outer_row.value % 30)))
FROM generate_series(1, 20000) AS outer_row;

UPDATE document SET body = json_set(body, '$.count', json_array_length(body, '$.words'));
SELECT count(DISTINCT word.value) FROM document, json_each(body, '$.words') AS word;

CREATE VIRTUAL TABLE search USING fts5(title, words);
INSERT INTO search SELECT body ->> '$.title', body ->> '$.words' FROM document;
SELECT sum((SELECT sum(length(highlight)) FROM (SELECT highlight(search, 1, '[', ']') AS highlight FROM search
            WHERE search MATCH printf('w%x*', value) LIMIT 20)))
FROM generate_series(16, 800);
