package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/decree/decree/client"
)

func ExampleClient_RunSaga() {
	c, err := client.New(client.Config{Endpoints: endpoints})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the balance is too low", http.StatusConflict)
	}))
	defer bank.Close()

	saga, err := c.RunSaga(context.Background(), "order-19", client.Saga{Steps: []client.Step{
		{Name: "count", Txn: []client.Op{client.Add("books-sold", 2)}, CompensateTxn: []client.Op{client.Add("books-sold", -2)}},
		{Name: "charge", Action: bank.URL + "/charge", Payload: []byte(`{"amount": 500}`), Pivot: true},
	}})
	fmt.Println(saga.GetState(), "at", saga.GetFailedStep(), errors.Is(err, client.ErrAborted))
	// Output: compensated at charge true
}
