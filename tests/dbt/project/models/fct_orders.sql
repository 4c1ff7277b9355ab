-- A table model, which each run swaps by rename. Its exact cube follows.
{{ config(
    materialized='table',
    post_hook={"transaction": false, "sql": "
        create or replace cube orders
        from {{ this }} o join {{ ref('dim_customers') }} c using (customer_id)
        dimensions (ordered_on, channel, country) measures (sum(amount)) partition by ordered_on"},
) }}

select * from {{ ref('stg_orders') }}
