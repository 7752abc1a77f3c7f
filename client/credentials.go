package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

func credentialsOf(config Config) ([]grpc.DialOption, error) {
	transport := insecure.NewCredentials()
	if config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if config.Token == "" {
		return options, nil
	}
	if strings.ContainsFunc(config.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token has a space or a character that no token has")
	}
	for _, address := range config.Endpoints {
		if host, _, _ := net.SplitHostPort(address); config.TLS == nil && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return nil, fmt.Errorf("the token would travel to %s in the clear; use TLS", address)
		}
	}
	return append(options, grpc.WithPerRPCCredentials(bearer{"authorization": "Bearer " + config.Token})), nil
}

// bearer implements credentials.PerRPCCredentials.
type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
