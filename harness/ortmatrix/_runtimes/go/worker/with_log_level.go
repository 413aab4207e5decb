package main

import ort "github.com/yalue/onnxruntime_go"

func init() {
	logVerbosely = func(options *ort.SessionOptions) error {
		return options.SetLogSeverityLevel(ort.LoggingLevelVerbose)
	}
}
