"""Will my ONNX model load and give the same answers everywhere I ship it?"""
