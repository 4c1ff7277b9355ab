-- An incremental model with a cube that has no triggers. The first hook runs in the model's transaction.
{{ config(
    materialized='incremental',
    unique_key='order_id',
    post_hook=[
        "refresh cube if exists order_history nowait",
        {"transaction": false, "sql": "
            create or replace cube order_history from {{ this }}
            dimensions (channel) measures (sum(amount)) with (freshness = 'manual') nowait"},
    ],
) }}

select * from {{ ref('stg_orders') }}
{% if is_incremental() %} where loaded_in > (select max(loaded_in) from {{ this }}) {% endif %}
