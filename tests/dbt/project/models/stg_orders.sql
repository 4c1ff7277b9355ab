with source as (
    select * from {{ source('raw', 'orders') }}
),

renamed as (
    select id as order_id, customer as customer_id, ordered_on, channel, cents / 100.0 as amount, loaded_in
    from source
    where not is_test
)

select * from renamed
