CREATE CUBE everything
FROM sales s
    JOIN stores st ON st.store_id = s.store_id
    JOIN regions r ON r.region_id = st.region_id
    JOIN products p ON p.maker = s.maker AND p.code = s.code
    JOIN calendar ordered ON ordered.date = s.day
    JOIN calendar sent ON sent.date = s.shipped
DIMENSIONS (
    s.small, s.medium, s.large, s.rate, s.single, s.twice, s.paid, s.note, s.channel, s.mood, s.token,
    s.day, s.shipped, s.seen, s.sold, s.store_id, s.maker, st.city, r.region, p.label, p.price,
    ordered.quarter AS ordered_quarter, sent.quarter AS sent_quarter, sent.weekend
)
MEASURES (
    sum(s.quantity), min(s.quantity), max(s.quantity), sum(s.returned), sum(s.bytes), max(s.bytes),
    sum(s.amount), min(s.amount), max(s.amount), sum(s.loose), sum(s.weight), min(s.weight),
    sum(s.quantity * s.amount), count(DISTINCT s.buyer), count(DISTINCT (s.buyer, s.loose)),
    stddev(s.quantity), stddev(s.bytes), stddev(s.loose), approx_count_distinct(s.bytes), approx_percentile(s.amount),
    intersect_count(s.buyer), sum_last(s.amount, s.sold)
)
PARTITION BY s.day
