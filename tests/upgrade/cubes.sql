CREATE CUBE manual_sales FROM sales s JOIN stores t ON t.id = s.store
DIMENSIONS (s.day, s.channel, t.city)
MEASURES (
    sum(amount), sum(price), sum(loose), sum(weight), sum(span), min(amount), max(price), min(name), max(span),
    count(DISTINCT buyer), count(DISTINCT name), count(DISTINCT document), count(DISTINCT (buyer, name)),
    stddev(amount), stddev(weight), approx_count_distinct(name), approx_percentile(amount), intersect_count(buyer, s.day),
    sum_last(amount, s.day), top_n(sum(price), buyer, 50)
)
PARTITION BY s.day CUBOID (channel) WITH (freshness = 'manual');

CREATE CUBE exact_visits FROM visits v JOIN stores t ON t.id = v.store
DIMENSIONS (v.day, v.store, t.city) MEASURES (sum(seconds)) PARTITION BY v.day;

CREATE ACCESS RULE low_stores ON CUBE exact_visits FOR analyst ROWS (v.store < 3);
