package shop

import _ "embed" // for Order

// FirstPort is where Order expects the first of the Services, with the others above it.
const FirstPort = 9000

// Order is the saga for two books at 40.
//
//go:embed order.yaml
var Order string
