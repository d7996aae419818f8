"""The operations behind the command line. Only this package joins the layers."""
