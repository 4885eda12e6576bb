-- An in-memory shop: bulk loads, indexes, joins, sorts, text building, updates and deletes.
CREATE TABLE customer(id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE purchase(id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, cents INTEGER, note TEXT);

INSERT INTO customer
SELECT value, printf('customer-%x', value * 2654435761 % 1000003), 'city-' || (value * 31 % 400)
FROM generate_series(1, 15000);
INSERT INTO purchase
SELECT value, value * 7919 % 15000 + 1, 'item-' || (value * 104729 % 3000), value * 613 % 10000,
       replace(hex(zeroblob(value % 40)), '00', printf('%x ', value % 251))
FROM generate_series(1, 120000);
CREATE INDEX by_customer ON purchase(customer);
CREATE INDEX by_item ON purchase(item, cents);

SELECT city, sum(cents), count(DISTINCT item)
FROM customer JOIN purchase ON purchase.customer = customer.id GROUP BY city ORDER BY 2 DESC, 1 LIMIT 3;
SELECT sum(length(items))
FROM (SELECT group_concat(upper(item) || ':' || trim(note), ';') AS items FROM purchase GROUP BY customer);
SELECT sum(place * cents)
FROM (SELECT cents, rank() OVER (PARTITION BY item ORDER BY cents) AS place FROM purchase);

UPDATE purchase SET note = replace(note, ' ', ', ') || lower(item) WHERE id % 3 = 0;
DELETE FROM purchase WHERE cents % 4 = 0;
SELECT count(*), sum(length(note)) FROM purchase;
