// Command serve runs the shop's services on the ports that order.yaml names, in one PostgreSQL database:
//
//	go run ./examples/shop/serve postgres://localhost/shop
//	decree saga start --name order-17 -f examples/shop/order.yaml --wait
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/decree/decree/examples/shop"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("expected one argument, the URL of a PostgreSQL database")
	}
	db, err := sql.Open("pgx", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	failed := make(chan error)
	for i, service := range shop.Services {
		handler, err := service.Handler(context.Background(), db)
		if err != nil {
			log.Fatal(err)
		}
		address := fmt.Sprint("127.0.0.1:", shop.FirstPort+i)
		log.Printf("%s is at %s", service.Name, address)
		go func() { failed <- http.ListenAndServe(address, handler) }()
	}
	log.Fatal(<-failed)
}
