ALTER CUBE c ADD MEASURE corr(f.amount, f.qty), ADD MEASURE sum(f.amount) FILTER (WHERE f.qty > 4 AND f.customer < 30);
CREATE CUBE refunds FROM r LEFT JOIN d ON d.id = r.k
DIMENSIONS (r.k, r.channel, r.grade, tags, d.region, r.doc -> 'a' ->> 'b' AS b, r.doc ->> '0' AS zero)
MEASURES (sum(r.refund), min(r.refund), max(r.refund), sum(r.items), sum(r.refund * r.items), count(DISTINCT r.note));
