package main

import (
	"fmt"
	"net/http"
	"os"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/server"
)

const routesFile = "api/routes.yaml"

type route struct {
	method, path string
	rpc          protoreflect.MethodDescriptor
	document     *server.DocumentRoute // nil if the route speaks protobuf's JSON
}

func allRoutes(files *protoregistry.Files) ([]route, error) {
	routes, err := gatewayRoutes(files)
	if err != nil {
		return nil, err
	}
	service, err := files.FindDescriptorByName(protoreflect.FullName(api.Decree_ServiceDesc.ServiceName))
	if err != nil {
		return nil, err
	}
	methods := service.(protoreflect.ServiceDescriptor).Methods()
	for _, document := range server.DocumentRoutes() {
		for i := range methods.Len() {
			if methods.Get(i).Input().FullName() == document.Request.ProtoReflect().Descriptor().FullName() {
				routes = append(routes, route{document.Method, document.Path, methods.Get(i), &document})
			}
		}
	}
	return routes, nil
}

func gatewayRoutes(files *protoregistry.Files) (routes []route, _ error) {
	text, err := os.ReadFile(routesFile)
	if err != nil {
		return nil, err
	}
	var config struct {
		HTTP struct {
			Rules []struct{ Selector, Get, Post, Body string }
		}
	}
	if err := yaml.Unmarshal(text, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", routesFile, err)
	}
	for _, rule := range config.HTTP.Rules {
		found, _ := files.FindDescriptorByName(protoreflect.FullName(rule.Selector)) // nil is no method either
		switch rpc, isMethod := found.(protoreflect.MethodDescriptor); {
		case isMethod && rule.Get != "":
			routes = append(routes, route{method: http.MethodGet, path: rule.Get, rpc: rpc})
		case isMethod && rule.Post != "" && rule.Body == "*":
			routes = append(routes, route{method: http.MethodPost, path: rule.Post, rpc: rpc})
		default:
			return nil, fmt.Errorf(`%s: %s: expected a method of the .proto files, with a get, or a post whose body is "*"`, routesFile, rule.Selector)
		}
	}
	return routes, nil
}
