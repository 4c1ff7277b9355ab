CREATE CUBE c FROM sales s LEFT JOIN stores t ON t.id = s.store LEFT JOIN regions r ON r.id = t.region
DIMENSIONS (s.day, s.store, s.kind, t.city, r.name)
MEASURES (
    sum(quantity), sum(price), sum(price * (1 - t.rate)), sum(big), sum(span), sum(loose), sum(weight), stddev(quantity),
    stddev(weight), min(price), max(quantity), max(buyer), count(DISTINCT buyer)
)
PARTITION BY s.day CUBOID (t.city, s.kind) CUBOID (r.name);

CREATE CUBE filtered FROM refunds f JOIN stores t ON t.id = f.store WHERE t.city <> 'city 0'
DIMENSIONS (f.store) MEASURES (sum(amount));
