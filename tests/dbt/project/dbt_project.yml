name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
models:
  shop:
    +grants:
      select: ["{{ env_var('SHOP_READER') }}"]
