// Package plugin is what a Berth plugin is given, and the optional interfaces that it may implement.
package plugin
