-- Model-written cubes for the seven fact tables of TPC-DS, made from the odd-numbered queries alone. What one sales
-- channel needs, the others have too.
CREATE CUBE store_sales
FROM store_sales
    JOIN date_dim ON d_date_sk = ss_sold_date_sk
    JOIN item ON i_item_sk = ss_item_sk
    JOIN customer_address ON ca_address_sk = ss_addr_sk
    JOIN customer_demographics ON cd_demo_sk = ss_cdemo_sk
    JOIN household_demographics ON hd_demo_sk = ss_hdemo_sk
    JOIN store ON s_store_sk = ss_store_sk
    JOIN time_dim ON t_time_sk = ss_sold_time_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    ca_state, ca_county, ca_country, ca_gmt_offset, cd_gender, cd_marital_status, cd_education_status, hd_dep_count,
    hd_vehicle_count, hd_buy_potential, s_store_id, s_store_name, s_state, s_county, t_hour, t_minute, ss_quantity,
    ss_ticket_number, ss_sold_date_sk, ss_sold_time_sk, ss_item_sk, ss_customer_sk, ss_cdemo_sk, ss_hdemo_sk,
    ss_addr_sk, ss_store_sk, ss_promo_sk, ss_sales_price, ss_list_price, ss_net_profit, ss_net_paid > 0 AS is_paid
)
MEASURES (
    sum(ss_quantity), sum(ss_wholesale_cost), sum(ss_list_price), sum(ss_sales_price), sum(ss_ext_discount_amt),
    sum(ss_ext_sales_price), sum(ss_ext_wholesale_cost), sum(ss_ext_list_price), sum(ss_ext_tax), sum(ss_coupon_amt),
    sum(ss_net_paid), sum(ss_net_paid_inc_tax), sum(ss_net_profit), sum(ss_ext_list_price - ss_ext_discount_amt),
    sum(ss_quantity * ss_list_price), sum(ss_quantity * ss_sales_price)
);

CREATE CUBE catalog_sales
FROM catalog_sales
    JOIN date_dim ON d_date_sk = cs_sold_date_sk
    JOIN item ON i_item_sk = cs_item_sk
    JOIN customer_address ON ca_address_sk = cs_bill_addr_sk
    JOIN customer_demographics ON cd_demo_sk = cs_bill_cdemo_sk
    JOIN household_demographics ON hd_demo_sk = cs_bill_hdemo_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    ca_state, ca_county, ca_country, ca_gmt_offset, cd_gender, cd_marital_status, cd_education_status, hd_dep_count,
    hd_vehicle_count, hd_buy_potential, cs_quantity, cs_order_number, cs_sold_date_sk, cs_sold_time_sk, cs_ship_date_sk,
    cs_bill_customer_sk, cs_bill_cdemo_sk, cs_bill_hdemo_sk, cs_bill_addr_sk, cs_ship_customer_sk, cs_ship_cdemo_sk,
    cs_ship_hdemo_sk, cs_ship_addr_sk, cs_call_center_sk, cs_catalog_page_sk, cs_ship_mode_sk, cs_warehouse_sk,
    cs_item_sk, cs_promo_sk, cs_sales_price, cs_list_price, cs_net_profit, cs_net_paid > 0 AS is_paid
)
MEASURES (
    sum(cs_quantity), sum(cs_wholesale_cost), sum(cs_list_price), sum(cs_sales_price), sum(cs_ext_discount_amt),
    sum(cs_ext_sales_price), sum(cs_ext_wholesale_cost), sum(cs_ext_list_price), sum(cs_ext_tax), sum(cs_coupon_amt),
    sum(cs_ext_ship_cost), sum(cs_net_paid), sum(cs_net_paid_inc_tax), sum(cs_net_paid_inc_ship),
    sum(cs_net_paid_inc_ship_tax), sum(cs_net_profit), sum(cs_ext_list_price - cs_ext_discount_amt),
    sum(cs_quantity * cs_list_price), sum(cs_quantity * cs_sales_price)
);

CREATE CUBE web_sales
FROM web_sales
    JOIN date_dim ON d_date_sk = ws_sold_date_sk
    JOIN item ON i_item_sk = ws_item_sk
    JOIN customer_address ON ca_address_sk = ws_bill_addr_sk
    JOIN customer_demographics ON cd_demo_sk = ws_bill_cdemo_sk
    JOIN household_demographics ON hd_demo_sk = ws_bill_hdemo_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    ca_state, ca_county, ca_country, ca_gmt_offset, cd_gender, cd_marital_status, cd_education_status, hd_dep_count,
    hd_vehicle_count, hd_buy_potential, ws_quantity, ws_order_number, ws_sold_date_sk, ws_sold_time_sk, ws_ship_date_sk,
    ws_item_sk, ws_bill_customer_sk, ws_bill_cdemo_sk, ws_bill_hdemo_sk, ws_bill_addr_sk, ws_ship_customer_sk,
    ws_ship_cdemo_sk, ws_ship_hdemo_sk, ws_ship_addr_sk, ws_web_page_sk, ws_web_site_sk, ws_ship_mode_sk,
    ws_warehouse_sk, ws_promo_sk, ws_sales_price, ws_list_price, ws_net_profit, ws_net_paid > 0 AS is_paid
)
MEASURES (
    sum(ws_quantity), sum(ws_wholesale_cost), sum(ws_list_price), sum(ws_sales_price), sum(ws_ext_discount_amt),
    sum(ws_ext_sales_price), sum(ws_ext_wholesale_cost), sum(ws_ext_list_price), sum(ws_ext_tax), sum(ws_coupon_amt),
    sum(ws_ext_ship_cost), sum(ws_net_paid), sum(ws_net_paid_inc_tax), sum(ws_net_paid_inc_ship),
    sum(ws_net_paid_inc_ship_tax), sum(ws_net_profit), sum(ws_ext_list_price - ws_ext_discount_amt),
    sum(ws_quantity * ws_list_price), sum(ws_quantity * ws_sales_price)
);

CREATE CUBE store_returns
FROM store_returns
    JOIN date_dim ON d_date_sk = sr_returned_date_sk
    JOIN item ON i_item_sk = sr_item_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    sr_return_quantity, sr_ticket_number, sr_returned_date_sk, sr_return_time_sk, sr_item_sk, sr_customer_sk,
    sr_cdemo_sk, sr_hdemo_sk, sr_addr_sk, sr_store_sk, sr_reason_sk, sr_return_amt
)
MEASURES (
    sum(sr_return_quantity), sum(sr_return_amt), sum(sr_return_tax), sum(sr_return_amt_inc_tax), sum(sr_fee),
    sum(sr_return_ship_cost), sum(sr_refunded_cash), sum(sr_reversed_charge), sum(sr_store_credit), sum(sr_net_loss)
);

CREATE CUBE catalog_returns
FROM catalog_returns
    JOIN date_dim ON d_date_sk = cr_returned_date_sk
    JOIN item ON i_item_sk = cr_item_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    cr_return_quantity, cr_order_number, cr_returned_date_sk, cr_returned_time_sk, cr_item_sk, cr_refunded_customer_sk,
    cr_refunded_cdemo_sk, cr_refunded_hdemo_sk, cr_refunded_addr_sk, cr_returning_customer_sk, cr_returning_cdemo_sk,
    cr_returning_hdemo_sk, cr_returning_addr_sk, cr_call_center_sk, cr_catalog_page_sk, cr_ship_mode_sk,
    cr_warehouse_sk, cr_reason_sk, cr_return_amount
)
MEASURES (
    sum(cr_return_quantity), sum(cr_return_amount), sum(cr_return_tax), sum(cr_return_amt_inc_tax), sum(cr_fee),
    sum(cr_return_ship_cost), sum(cr_refunded_cash), sum(cr_reversed_charge), sum(cr_store_credit), sum(cr_net_loss)
);

CREATE CUBE web_returns
FROM web_returns
    JOIN date_dim ON d_date_sk = wr_returned_date_sk
    JOIN item ON i_item_sk = wr_item_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    wr_return_quantity, wr_order_number, wr_returned_date_sk, wr_returned_time_sk, wr_item_sk, wr_refunded_customer_sk,
    wr_refunded_cdemo_sk, wr_refunded_hdemo_sk, wr_refunded_addr_sk, wr_returning_customer_sk, wr_returning_cdemo_sk,
    wr_returning_hdemo_sk, wr_returning_addr_sk, wr_web_page_sk, wr_reason_sk, wr_return_amt
)
MEASURES (
    sum(wr_return_quantity), sum(wr_return_amt), sum(wr_return_tax), sum(wr_return_amt_inc_tax), sum(wr_fee),
    sum(wr_return_ship_cost), sum(wr_refunded_cash), sum(wr_reversed_charge), sum(wr_account_credit), sum(wr_net_loss)
);

CREATE CUBE inventory
FROM inventory
    JOIN date_dim ON d_date_sk = inv_date_sk
    JOIN item ON i_item_sk = inv_item_sk
DIMENSIONS (
    d_date, d_year, d_moy, d_qoy, d_dom, d_dow, d_month_seq, d_week_seq, d_day_name, d_quarter_name, i_item_id,
    i_brand_id, i_brand, i_class_id, i_class, i_category_id, i_category, i_manufact_id, i_manager_id, i_current_price,
    inv_quantity_on_hand, inv_date_sk, inv_item_sk, inv_warehouse_sk
)
MEASURES (
    sum(inv_quantity_on_hand)
);
