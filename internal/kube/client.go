// Package part holds what the sandbox's API clients share.
package part

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// StartTimeout is how long a part waits for the API server before it gives up.
const StartTimeout = time.Minute

// Config returns a copy of config that is fit for large clusters: protobuf, and no rate limit.
func Config(config *rest.Config, name string) *rest.Config {
	config = rest.CopyConfig(config)
	config.UserAgent = "berth-sandbox-" + name
	config.QPS, config.RateLimiter = -1, nil
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return config
}
