package shop

import _ "embed" // for Order

// Order is the saga for two books at 40, with the services on the ports 9000 to 9002.
//
//go:embed order.yaml
var Order string
