-- A table model whose first hook runs while the transaction holds ACCESS EXCLUSIVE on the old and the new table.
{{ config(
    materialized='table',
    post_hook=[
        "refresh cube if exists customer_totals nowait",
        {"transaction": false, "sql": "
            create cube if not exists customer_totals from {{ this }}
            dimensions (order_count) measures (sum(amount)) with (freshness = '1 day')"},
    ],
) }}

select customer_id, count(*) as order_count, sum(amount) as amount from {{ ref('stg_orders') }} group by 1
