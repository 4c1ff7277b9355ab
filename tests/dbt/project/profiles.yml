shop:
  target: gateway
  outputs:
    gateway:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('SHOP_PORT') | as_number }}"
      dbname: "{{ env_var('SHOP_DATABASE') }}"
      user: "{{ env_var('SHOP_USER') }}"
      password: ""
      schema: marts
      threads: 4
