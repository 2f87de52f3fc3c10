"""`pflfe serve`: a web page and a DICOM node in front of one loaded model."""
