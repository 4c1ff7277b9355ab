-- A view on a view and a table model. Its exact cube tracks their base tables.
{{ config(
    post_hook={"transaction": false, "sql": "
        create or replace cube order_details from {{ this }}
        dimensions (country, is_large) measures (sum(amount))"},
) }}

select o.order_id, c.country, o.amount, o.amount >= 50 as is_large
from {{ ref('stg_orders') }} o left join {{ ref('dim_customers') }} c using (customer_id)
