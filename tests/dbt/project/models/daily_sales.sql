-- A materialized view, which each later run refreshes. It reads the source, so no swap of a model drops it.
{{ config(
    materialized='materialized_view',
    post_hook={"transaction": false, "sql": "
        create or replace cube daily_sales from {{ this }}
        dimensions (ordered_on, channel) measures (sum(cents)) nowait"},
) }}

select ordered_on, channel, customer, sum(cents) as cents from {{ source('raw', 'orders') }} group by 1, 2, 3
