# Two books for 40. The order is pending from the first step to the last.
template: true
timeout: 5m
steps:
  - name: create
    action: http://127.0.0.1:9000/create
    compensate: http://127.0.0.1:9000/reject
    payload: {order: "${saga.name}"}
  - name: reserve
    action: http://127.0.0.1:9001/reserve
    compensate: http://127.0.0.1:9001/release
    payload: {sku: book, count: 2}
  - name: charge
    action: http://127.0.0.1:9002/charge
    compensate: http://127.0.0.1:9002/refund
    payload: {account: alice, amount: 40}
    pivot: true
  - name: approve
    action: http://127.0.0.1:9000/approve
    payload: {order: "${saga.name}", payment: "${charge.payment}"}
