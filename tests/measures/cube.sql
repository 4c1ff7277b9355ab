CREATE CUBE c
FROM sales s JOIN stores t ON t.id = s.store
DIMENSIONS (s.day, s.channel, s.size, s.rate, t.city)
MEASURES (
    stddev(amount), var_pop(big), variance(price), stddev_pop(loose), var_samp(odd), stddev(weight), stddev(light), stddev(epoch),
    count(DISTINCT email), count(DISTINCT nick), count(DISTINCT doc), count(DISTINCT address), count(DISTINCT tags),
    count(DISTINCT flags), count(DISTINCT place),
    count(DISTINCT (buyer, loose)), count(DISTINCT s.store, t.manager), count(DISTINCT ROW(nick, doc, flags, size)),
    approx_count_distinct(name), approx_count_distinct(big), approx_count_distinct(loose), approx_count_distinct(email),
    approx_count_distinct((buyer, name)),
    approx_percentile(amount), approx_percentile(odd, 0.5), approx_percentile(weight),
    intersect_count(buyer, s.day), count(DISTINCT buyer),
    sum_last(amount, s.day), sum_last(big, at), sum_last(price, buyer), sum_last(light, at), sum_last(size, s.day)
)
PARTITION BY s.day
CUBOID (channel) CUBOID (s.day, city)
