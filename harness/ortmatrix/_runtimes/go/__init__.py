"""github.com/yalue/onnxruntime_go."""
