CREATE CUBE c
FROM sales s JOIN stores t ON t.id = s.store JOIN regions r ON r.id = t.region
DIMENSIONS (s.day, s.at, s.store, s.channel, s.grade, s.size, s.rate, t.city, r.name AS region, s.amount / 25 AS band)
MEASURES (
    sum(s.amount), min(s.amount), max(s.amount), sum(s.cost), min(s.cost), max(s.cost), sum(s.tip), sum(s.price),
    avg(s.waited), sum(s.amount * 2), count(DISTINCT s.buyer)
)
PARTITION BY s.day
